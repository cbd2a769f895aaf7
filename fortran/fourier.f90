!> Complex Fourier transforms of eight lines at once, one in each vector lane.
!>
!> No lane reads another, so a line's bits do not depend on its neighbours. Results stay in
!> digit-reversed order, which the tables on either side absorb.
module spde_fourier
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_random, only: lanes
   implicit none (type, external)
   private
   public :: fourier

   integer(int64), parameter :: re = 1, im = 2
   real(real64), parameter :: pi = acos(-1.0_real64)

contains

   !> The sums over j of x(j) w**(j k), in place, where roots(:, j) = w**j = exp(2 pi i j / n).
   pure subroutine fourier(n, radices, roots, x, spare)
      integer(int64), intent(in) :: n, radices(:)
      real(real64), intent(in) :: roots(2, 0:n - 1)
      real(real64), intent(inout) :: x(lanes, 2, n), spare(lanes, 2, n)
      integer(int64) :: pass, span, blocks

      blocks = 1
      do pass = 1, size(radices)
         span = n/(blocks*radices(pass))
         select case (radices(pass))
         case (2)
            call pass_2(span, blocks, roots, x)
         case (3)
            call pass_3(span, blocks, roots, x)
         case (4)
            call pass_4(span, blocks, roots, x)
         case (5)
            call pass_5(span, blocks, roots, x)
         case default
            call pass_odd(radices(pass), span, blocks, roots, x, spare)
         end select
         blocks = blocks*radices(pass)
      end do
   end subroutine fourier

   pure subroutine turn(root, a, b, turned_a, turned_b)
      real(real64), intent(in) :: root(2), a, b
      real(real64), intent(out) :: turned_a, turned_b

      turned_a = root(re)*a - root(im)*b
      turned_b = root(re)*b + root(im)*a
   end subroutine turn

   pure subroutine pass_2(span, blocks, roots, x)
      integer(int64), intent(in) :: span, blocks
      real(real64), intent(in) :: roots(2, 0:2*span*blocks - 1)
      real(real64), intent(inout) :: x(lanes, 2, 0:span - 1, 0:1, blocks)
      real(real64) :: a, b, w(2)
      integer(int64) :: j, k, l

      do j = 0, span - 1
         w = roots(:, j*blocks)
         do k = 1, blocks
            !$omp simd private(a, b)
            do l = 1, lanes
               a = x(l, re, j, 0, k) - x(l, re, j, 1, k)
               b = x(l, im, j, 0, k) - x(l, im, j, 1, k)
               x(l, re, j, 0, k) = x(l, re, j, 0, k) + x(l, re, j, 1, k)
               x(l, im, j, 0, k) = x(l, im, j, 0, k) + x(l, im, j, 1, k)
               call turn(w, a, b, x(l, re, j, 1, k), x(l, im, j, 1, k))
            end do
         end do
      end do
   end subroutine pass_2

   pure subroutine pass_3(span, blocks, roots, x)
      integer(int64), intent(in) :: span, blocks
      real(real64), intent(in) :: roots(2, 0:3*span*blocks - 1)
      real(real64), intent(inout) :: x(lanes, 2, 0:span - 1, 0:2, blocks)
      real(real64), parameter :: sine = sin(2*pi/3)
      real(real64) :: sa, sb, da, db, a, b, w(2, 2)
      integer(int64) :: j, k, l

      do j = 0, span - 1
         w(:, 1) = roots(:, j*blocks)
         w(:, 2) = roots(:, 2*j*blocks)
         do k = 1, blocks
            !$omp simd private(sa, sb, da, db, a, b)
            do l = 1, lanes
               sa = x(l, re, j, 1, k) + x(l, re, j, 2, k)
               sb = x(l, im, j, 1, k) + x(l, im, j, 2, k)
               da = x(l, re, j, 1, k) - x(l, re, j, 2, k)
               db = x(l, im, j, 1, k) - x(l, im, j, 2, k)
               a = x(l, re, j, 0, k) - sa/2
               b = x(l, im, j, 0, k) - sb/2
               x(l, re, j, 0, k) = x(l, re, j, 0, k) + sa
               x(l, im, j, 0, k) = x(l, im, j, 0, k) + sb
               call turn(w(:, 1), a - sine*db, b + sine*da, x(l, re, j, 1, k), x(l, im, j, 1, k))
               call turn(w(:, 2), a + sine*db, b - sine*da, x(l, re, j, 2, k), x(l, im, j, 2, k))
            end do
         end do
      end do
   end subroutine pass_3

   pure subroutine pass_4(span, blocks, roots, x)
      integer(int64), intent(in) :: span, blocks
      real(real64), intent(in) :: roots(2, 0:4*span*blocks - 1)
      real(real64), intent(inout) :: x(lanes, 2, 0:span - 1, 0:3, blocks)
      real(real64) :: sa, sb, da, db, ta, tb, ea, eb, w(2, 3)
      integer(int64) :: j, k, l

      do j = 0, span - 1
         w(:, 1) = roots(:, j*blocks)
         w(:, 2) = roots(:, 2*j*blocks)
         w(:, 3) = roots(:, 3*j*blocks)
         do k = 1, blocks
            !$omp simd private(sa, sb, da, db, ta, tb, ea, eb)
            do l = 1, lanes
               sa = x(l, re, j, 0, k) + x(l, re, j, 2, k)
               sb = x(l, im, j, 0, k) + x(l, im, j, 2, k)
               da = x(l, re, j, 0, k) - x(l, re, j, 2, k)
               db = x(l, im, j, 0, k) - x(l, im, j, 2, k)
               ta = x(l, re, j, 1, k) + x(l, re, j, 3, k)
               tb = x(l, im, j, 1, k) + x(l, im, j, 3, k)
               ea = x(l, re, j, 1, k) - x(l, re, j, 3, k)
               eb = x(l, im, j, 1, k) - x(l, im, j, 3, k)
               x(l, re, j, 0, k) = sa + ta
               x(l, im, j, 0, k) = sb + tb
               call turn(w(:, 1), da - eb, db + ea, x(l, re, j, 1, k), x(l, im, j, 1, k))
               call turn(w(:, 2), sa - ta, sb - tb, x(l, re, j, 2, k), x(l, im, j, 2, k))
               call turn(w(:, 3), da + eb, db - ea, x(l, re, j, 3, k), x(l, im, j, 3, k))
            end do
         end do
      end do
   end subroutine pass_4

   pure subroutine pass_5(span, blocks, roots, x)
      integer(int64), intent(in) :: span, blocks
      real(real64), intent(in) :: roots(2, 0:5*span*blocks - 1)
      real(real64), intent(inout) :: x(lanes, 2, 0:span - 1, 0:4, blocks)
      real(real64), parameter :: c1 = cos(2*pi/5), c2 = cos(4*pi/5)
      real(real64), parameter :: s1 = sin(2*pi/5), s2 = sin(4*pi/5)
      real(real64) :: sa, sb, da, db, ta, tb, ea, eb, a, b, p, q, w(2, 4)
      integer(int64) :: j, k, l

      do j = 0, span - 1
         do k = 1, 4
            w(:, k) = roots(:, k*j*blocks)
         end do
         do k = 1, blocks
            !$omp simd private(sa, sb, da, db, ta, tb, ea, eb, a, b, p, q)
            do l = 1, lanes
               sa = x(l, re, j, 1, k) + x(l, re, j, 4, k)
               sb = x(l, im, j, 1, k) + x(l, im, j, 4, k)
               da = x(l, re, j, 1, k) - x(l, re, j, 4, k)
               db = x(l, im, j, 1, k) - x(l, im, j, 4, k)
               ta = x(l, re, j, 2, k) + x(l, re, j, 3, k)
               tb = x(l, im, j, 2, k) + x(l, im, j, 3, k)
               ea = x(l, re, j, 2, k) - x(l, re, j, 3, k)
               eb = x(l, im, j, 2, k) - x(l, im, j, 3, k)
               a = x(l, re, j, 0, k) + c1*sa + c2*ta
               b = x(l, im, j, 0, k) + c1*sb + c2*tb
               p = s1*da + s2*ea
               q = s1*db + s2*eb
               call turn(w(:, 1), a - q, b + p, x(l, re, j, 1, k), x(l, im, j, 1, k))
               call turn(w(:, 4), a + q, b - p, x(l, re, j, 4, k), x(l, im, j, 4, k))
               a = x(l, re, j, 0, k) + c2*sa + c1*ta
               b = x(l, im, j, 0, k) + c2*sb + c1*tb
               p = s2*da - s1*ea
               q = s2*db - s1*eb
               call turn(w(:, 2), a - q, b + p, x(l, re, j, 2, k), x(l, im, j, 2, k))
               call turn(w(:, 3), a + q, b - p, x(l, re, j, 3, k), x(l, im, j, 3, k))
               x(l, re, j, 0, k) = x(l, re, j, 0, k) + sa + ta
               x(l, im, j, 0, k) = x(l, im, j, 0, k) + sb + tb
            end do
         end do
      end do
   end subroutine pass_5

   !> Any odd radix, at a cost of its square. Entries p and radix - p share their products.
   pure subroutine pass_odd(radix, span, blocks, roots, x, pairs)
      integer(int64), intent(in) :: radix, span, blocks
      real(real64), intent(in) :: roots(2, 0:radix*span*blocks - 1)
      real(real64), intent(inout) :: x(lanes, 2, 0:span - 1, 0:radix - 1, blocks)
      real(real64), intent(out) :: pairs(lanes, 2, 0:radix - 1)
      real(real64) :: even(lanes, 2), odd(lanes, 2)
      integer(int64) :: j, k, l, p, q, power

      do k = 1, blocks
         do j = 0, span - 1
            pairs(:, :, 0) = x(:, :, j, 0, k)
            do p = 1, radix/2
               pairs(:, :, p) = x(:, :, j, p, k) + x(:, :, j, radix - p, k)
               pairs(:, :, radix - p) = x(:, :, j, p, k) - x(:, :, j, radix - p, k)
               x(:, :, j, 0, k) = x(:, :, j, 0, k) + pairs(:, :, p)
            end do
            do q = 1, radix/2
               even = pairs(:, :, 0)
               odd = 0
               power = 0
               do p = 1, radix/2
                  power = power + q - merge(radix, 0_int64, power + q >= radix)
                  even = even + roots(re, power*span*blocks)*pairs(:, :, p)
                  odd = odd + roots(im, power*span*blocks)*pairs(:, :, radix - p)
               end do
               !$omp simd
               do l = 1, lanes
                  call turn(roots(:, q*j*blocks), even(l, re) - odd(l, im), &
                            even(l, im) + odd(l, re), x(l, re, j, q, k), x(l, im, j, q, k))
                  call turn(roots(:, (radix - q)*j*blocks), even(l, re) + odd(l, im), &
                            even(l, im) - odd(l, re), x(l, re, j, radix - q, k), &
                            x(l, im, j, radix - q, k))
               end do
            end do
         end do
      end do
   end subroutine pass_odd

end module spde_fourier
