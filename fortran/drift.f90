!> The part of a drift that is not diagonal: fields on a grid, their products, and back to modes.
module spde_drift
   use, intrinsic :: iso_c_binding, only: c_f_procpointer, c_funptr, c_int64_t, c_null_funptr
   use, intrinsic :: iso_fortran_env, only: int64, real64
   use spde_tape, only: tape, read_integer, read_integers, read_reals
   use spde_transform, only: transform, read_transform, to_grid, to_modes
   implicit none (type, external)
   private
   public :: drift, read_drift, evaluate, ask, has_failed, polynomial

   abstract interface
      subroutine request(what) bind(c)
         import :: c_int64_t
         implicit none (type, external)
         integer(c_int64_t), value :: what
      end subroutine request
   end interface

   integer(int64), parameter :: ask_drift = -1

   !> The first `fields` come from `inputs`, and the rest from Python. Output o is the sum of
   !> `scales` times the two fields named by each row [o, i, j] of `products`; j = 0 stands for 1.
   !> Output 1 starts from the polynomial `powers` of field 1. `scratch` marks the shared arrays.
   type :: drift
      type(tape) :: scratch
      integer(int64) :: pack, asks
      type(transform), allocatable :: inputs(:), outputs(:)
      integer(int64), pointer, contiguous :: products(:)
      real(real64), pointer, contiguous :: scales(:), powers(:), fields(:), total(:)
      real(real64), pointer, contiguous :: times(:), shown(:), extra(:), answered(:)
      procedure(request), pointer, nopass :: python
   end type drift

contains

   subroutine read_drift(source, terms)
      type(tape), intent(inout) :: source
      type(drift), intent(out) :: terms
      real(real64), pointer, contiguous :: skipped(:)
      type(c_funptr) :: python
      integer(int64) :: count, i

      terms%scratch = source
      do i = 1, 3
         call read_reals(source, skipped)
      end do
      call read_integer(source, count)
      python = transfer(count, c_null_funptr)
      call c_f_procpointer(python, terms%python)
      call read_reals(source, terms%answered)
      call read_integer(source, terms%pack)
      call read_integer(source, terms%asks)
      call read_integer(source, count)
      allocate (terms%inputs(count))
      do i = 1, count
         call read_transform(source, terms%scratch, terms%inputs(i))
      end do
      call read_integer(source, count)
      allocate (terms%outputs(count))
      do i = 1, count
         call read_transform(source, terms%scratch, terms%outputs(i))
      end do
      call read_integers(source, terms%products)
      call read_reals(source, terms%scales)
      call read_reals(source, terms%powers)
      call read_reals(source, terms%fields)
      call read_reals(source, terms%total)
      call read_reals(source, terms%times)
      call read_reals(source, terms%shown)
      call read_reals(source, terms%extra)
   end subroutine read_drift

   !> Python fills the arrays that it shares with us, and then sets `answered`.
   subroutine ask(terms, what)
      type(drift), intent(in) :: terms
      integer(int64), intent(in) :: what

      ! Only the thread that Python started has its settings and its signals.
      !$omp master
      if (.not. has_failed(terms)) then
         terms%answered(1) = 0
         call terms%python(what)
      end if
      !$omp end master
      !$omp barrier
   end subroutine ask

   pure logical function has_failed(terms)
      type(drift), intent(in) :: terms

      has_failed = terms%answered(1) < 1
   end function has_failed

   !> At the replications' `terms%times`.
   subroutine evaluate(terms, u, total)
      type(drift), intent(in) :: terms
      real(real64), intent(in), contiguous :: u(:)
      real(real64), intent(inout), contiguous :: total(:)
      integer(int64) :: n, i

      n = size(terms%total, kind=int64)
      do i = 1, size(terms%inputs)
         call to_grid(terms%inputs(i), u, terms%fields((i - 1)*n + 1:i*n))
      end do
      if (terms%asks /= 0) then
         !$omp master
         if (size(terms%shown) > 0) terms%shown = u
         !$omp end master
         call ask(terms, ask_drift)
         !$omp single
         if (size(terms%extra) > 0) total = terms%extra
         !$omp end single
      end if
      do i = 1, size(terms%outputs)
         call add_up(i, n, size(terms%fields, kind=int64)/n, size(terms%scales, kind=int64), &
                     terms%products, terms%scales, terms%powers, terms%fields, terms%total)
         call to_modes(terms%outputs(i), terms%total, total, i > 1 .or. size(terms%extra) > 0)
      end do
   end subroutine evaluate

   !> In pieces that stay in the first cache.
   subroutine add_up(output, n, count, rows, products, scales, powers, fields, total)
      integer(int64), intent(in) :: output, n, count, rows, products(3, rows)
      real(real64), intent(in) :: scales(rows), powers(:), fields(n, count)
      real(real64), intent(out) :: total(n)
      integer(int64), parameter :: piece = 512
      integer(int64) :: first, last, row

      !$omp do schedule(static)
      do first = 1, n, piece
         last = min(first + piece - 1, n)
         if (output == 1 .and. size(powers) > 0) then
            call polynomial(powers, last - first + 1, fields(first:last, 1), total(first:last))
         else
            total(first:last) = 0
         end if
         do row = 1, rows
            if (products(1, row) /= output) cycle
            if (products(3, row) == 0) then
               total(first:last) = total(first:last) &
                                   + scales(row)*fields(first:last, products(2, row))
            else
               total(first:last) = total(first:last) + scales(row) &
                                   *fields(first:last, products(2, row)) &
                                   *fields(first:last, products(3, row))
            end if
         end do
      end do
   end subroutine add_up

   !> `powers` run from the highest down, and there are at least two.
   pure subroutine polynomial(powers, n, x, y)
      integer(int64), intent(in) :: n
      real(real64), intent(in) :: powers(:), x(n)
      real(real64), intent(out) :: y(n)
      integer(int64) :: i

      y = powers(1)*x + powers(2)
      do i = 3, size(powers)
         y = y*x + powers(i)
      end do
   end subroutine polynomial

end module spde_drift
