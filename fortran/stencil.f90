!> A sparse matrix held for vector loads: its diagonal, its well-filled bands in groups of four,
!> and a list of loose entries. One stream-function term is a single group.
!>
!> Vectors that a stencil reads have `halo` finite values beyond each end. Loops copy the offsets
!> to scalars: read from an array, they turn each vector load into a gather.
module spde_stencil
   use, intrinsic :: iso_fortran_env, only: int64, real64
   implicit none (type, external)
   private
   public :: stencil, view_stencils, is_one_group, add_product

   type :: stencil
      integer(int64) :: n, halo
      real(real64), pointer, contiguous :: diagonal(:) => null(), bands(:, :, :) => null()
      integer(int64), pointer, contiguous :: offsets(:, :) => null()
      real(real64), pointer, contiguous :: loose(:) => null()
      integer(int64), pointer, contiguous :: rows(:) => null(), columns(:) => null()
   end type stencil

contains

   !> Point into arrays laid out by pyspde/stencil.py, one stencil after another:
   !> indices = [groups, loose, offsets, rows, columns], values = [diagonal, bands, loose],
   !> the last padded to a multiple of eight.
   subroutine view_stencils(n, halo, indices, values, stencils)
      integer(int64), intent(in) :: n, halo
      integer(int64), intent(in), target, contiguous :: indices(:)
      real(real64), intent(in), target, contiguous :: values(:)
      type(stencil), intent(out) :: stencils(:)
      integer(int64) :: which, i, v, groups, loose

      i = 0
      v = 0
      do which = 1, size(stencils, kind=int64)
         groups = indices(i + 1)
         loose = indices(i + 2)
         i = i + 2
         stencils(which)%n = n
         stencils(which)%halo = halo
         stencils(which)%offsets(1:4, 1:groups) => indices(i + 1:i + 4*groups)
         i = i + 4*groups
         stencils(which)%rows => indices(i + 1:i + loose)
         stencils(which)%columns => indices(i + loose + 1:i + 2*loose)
         i = i + 2*loose
         stencils(which)%diagonal => values(v + 1:v + n)
         stencils(which)%bands(1:n, 1:4, 1:groups) => values(v + n + 1:v + n + 4*n*groups)
         v = v + n + 4*n*groups
         stencils(which)%loose => values(v + 1:v + loose)
         v = v + 8*((loose + 7)/8)
      end do
   end subroutine view_stencils

   pure logical function is_one_group(matrix)
      type(stencil), intent(in) :: matrix

      is_one_group = size(matrix%offsets, 2) == 1 .and. size(matrix%loose) == 0
   end function is_one_group

   !> y = base + (kick + factor * matrix x). The brackets keep a small change apart from a large
   !> base until the end.
   pure subroutine add_product(matrix, factor, x, base, kick, y)
      type(stencil), intent(in) :: matrix
      real(real64), intent(in) :: factor, x(1 - matrix%halo:matrix%n + matrix%halo)
      real(real64), intent(in) :: base(matrix%n), kick(matrix%n)
      real(real64), intent(out) :: y(matrix%n)
      integer(int64) :: group, entry

      if (size(matrix%offsets, 2) == 0) then
         y = base + (kick + factor*matrix%diagonal*x(1:matrix%n))
      else
         call first_group(matrix%diagonal, matrix%offsets(:, 1), matrix%bands(:, :, 1), y)
      end if
      do group = 2, size(matrix%offsets, 2, kind=int64)
         call further_group(matrix%offsets(:, group), matrix%bands(:, :, group), y)
      end do
      do entry = 1, size(matrix%loose, kind=int64)
         y(matrix%rows(entry)) = y(matrix%rows(entry)) &
                                 + factor*matrix%loose(entry)*x(matrix%columns(entry))
      end do
   contains
      pure subroutine first_group(diagonal, o, c, total)
         integer(int64), intent(in) :: o(4)
         real(real64), intent(in) :: diagonal(matrix%n), c(matrix%n, 4)
         real(real64), intent(out) :: total(matrix%n)
         integer(int64) :: k, o1, o2, o3, o4

         o1 = o(1)
         o2 = o(2)
         o3 = o(3)
         o4 = o(4)
         !$omp simd
         do k = 1, matrix%n
            total(k) = base(k) + (kick(k) + factor*(diagonal(k)*x(k) + c(k, 1)*x(k + o1) &
                       + c(k, 2)*x(k + o2) + c(k, 3)*x(k + o3) + c(k, 4)*x(k + o4)))
         end do
      end subroutine first_group

      pure subroutine further_group(o, c, total)
         integer(int64), intent(in) :: o(4)
         real(real64), intent(in) :: c(matrix%n, 4)
         real(real64), intent(inout) :: total(matrix%n)
         integer(int64) :: k, o1, o2, o3, o4

         o1 = o(1)
         o2 = o(2)
         o3 = o(3)
         o4 = o(4)
         !$omp simd
         do k = 1, matrix%n
            total(k) = total(k) + factor*(c(k, 1)*x(k + o1) + c(k, 2)*x(k + o2) &
                                          + c(k, 3)*x(k + o3) + c(k, 4)*x(k + o4))
         end do
      end subroutine further_group
   end subroutine add_product

end module spde_stencil
